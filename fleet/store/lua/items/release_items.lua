-- Delete the staged batch, once its destination has stored it. Safe to repeat.
-- KEYS: batch, staged items, count of drained items
-- ARGV: batch id
-- Returns nothing.
local batch, staged, drained = unpack(KEYS)
if redis.call('HGET', batch, 'id') ~= ARGV[1] then return end
local count = redis.call('LLEN', staged)
redis.call('DEL', batch, staged)
redis.call('INCRBY', drained, count)
