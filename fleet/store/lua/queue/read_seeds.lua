-- Read a batch of the start URLs in a list, from the right, without removing any.
-- KEYS: start URLs
-- ARGV: how many to pass over, most entries, most bytes, separator
-- Returns the joined entries, or nil if there are no more.
-- include batching
return join(read_batch(KEYS[1], -ARGV[1] - 1, tonumber(ARGV[2]), tonumber(ARGV[3])), ARGV[4])
