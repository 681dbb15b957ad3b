-- Renew a lock, or release it, if the caller still holds it.
-- KEYS: lock
-- ARGV: the caller's token, seconds to hold it (0 releases it)
-- Returns 1 if the caller held it, or else 0.
-- include clock
-- include locking
if holder_of(KEYS[1]) ~= ARGV[1] then return 0 end
hold(KEYS[1], ARGV[1], ARGV[2])
return 1
