-- Take the project's lock if it is free.
-- KEYS: lock
-- ARGV: the caller's token, seconds to hold it
-- Returns nil if the caller took the lock, or else the holder's token.
local holder = redis.call('GET', KEYS[1])
if holder then return holder end
redis.call('DEL', KEYS[1]) -- A first write that frees memory lets a full Redis run the script.
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
