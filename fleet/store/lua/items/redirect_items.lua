-- Assign the staged batch to another destination. Safe to repeat.
-- KEYS: batch
-- ARGV: batch id, destination id, destination name
-- Returns nothing.
if redis.call('HGET', KEYS[1], 'id') ~= ARGV[1] then return end
redis.call('DEL', KEYS[1]) -- A first write that frees memory lets a full Redis run the script.
redis.call('HSET', KEYS[1], 'id', ARGV[1], 'destination', ARGV[2], 'name', ARGV[3])
