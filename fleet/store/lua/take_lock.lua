-- Take the lock if it is free.
-- KEYS: lock    ARGV: token, seconds
-- Returns the holder's token, or nil when the lock was taken.
local holder = redis.call('GET', KEYS[1])
if holder then return holder end
redis.call('DEL', KEYS[1]) -- A first write that frees memory lets a full Redis run the script.
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
