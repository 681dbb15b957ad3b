-- Renew a lock, or release it, if the caller still holds it.
-- KEYS: lock
-- ARGV: the caller's token, seconds to hold it (0 releases it)
-- Returns 1 if the caller held it, or else 0.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
-- On Kvrocks, a key that expires now can last until the next second.
if ARGV[2] == '0' then return redis.call('DEL', KEYS[1]) end
return redis.call('EXPIRE', KEYS[1], ARGV[2])
