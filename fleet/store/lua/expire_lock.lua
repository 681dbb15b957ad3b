-- Renew the lock, or release it with 0 seconds, if the caller still holds it.
-- KEYS: lock    ARGV: token, seconds
-- Returns 1 if the caller held it.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('EXPIRE', KEYS[1], ARGV[2])
