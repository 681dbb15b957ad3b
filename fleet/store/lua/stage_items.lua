-- Move a batch from the head of the items to the staging list, unless one is there already.
-- Safe to repeat.
-- KEYS: drain lock, batch, staged items, items
-- ARGV: lock token, lock seconds, new batch id, destination id, destination name, count, bytes
-- Returns {batch id, destination id, destination name, entries}, {} if there are no items,
-- or nil if another drain holds the lock.
-- include batching
local lock, batch, staged, items = unpack(KEYS)
local holder = redis.call('GET', lock)
if holder and holder ~= ARGV[1] then return nil end
redis.call('DEL', lock) -- A first write that frees memory lets a full Redis run the script.
redis.call('SET', lock, ARGV[1], 'EX', ARGV[2])

local entries = redis.call('LRANGE', staged, 0, -1)
if #entries == 0 then
  entries = batch_of(items, 0, tonumber(ARGV[6]), tonumber(ARGV[7]))
  if #entries == 0 then return {} end
  redis.call('HSET', batch, 'id', ARGV[3], 'destination', ARGV[4], 'name', ARGV[5])
  for i = 1, #entries, SLICE do
    redis.call('RPUSH', staged, unpack(entries, i, math.min(i + SLICE - 1, #entries)))
  end
  redis.call('LTRIM', items, #entries, -1)
end
local reply = redis.call('HMGET', batch, 'id', 'destination', 'name')
reply[4] = packed(entries)
return reply
