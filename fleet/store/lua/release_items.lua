-- Drop the staged batch, which its destination now holds. Safe to repeat.
-- KEYS: batch, staged items, drained    ARGV: batch id
local batch, staged, drained = unpack(KEYS)
if redis.call('HGET', batch, 'id') ~= ARGV[1] then return end
local count = redis.call('LLEN', staged)
redis.call('DEL', batch, staged)
redis.call('INCRBY', drained, count)
