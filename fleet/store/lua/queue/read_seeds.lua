-- Read a batch of the start URLs in a list, from the right, without removing any.
-- KEYS: start URLs
-- ARGV: how many to pass over, most entries, most bytes, separator
-- Returns the joined entries.
-- include batching
return (batch_of(KEYS[1], -ARGV[1] - 1, tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]))
