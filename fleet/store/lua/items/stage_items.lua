-- Move a batch from the head of the items to the staging list, unless one is there already.
-- Safe to repeat.
-- KEYS: drain lock, batch, staged items, items
-- ARGV: lock token, lock seconds, new batch id, destination id, destination name, most items,
--   most bytes, separator
-- Returns {batch id, destination id, destination name, joined entries}, {} if there are no items,
--   or nil if another drain holds the lock.
-- include clock
-- include locking
-- include batching
local UNLIMITED = 2 ^ 50
local lock, batch, staged, items = unpack(KEYS)
local token, seconds, id, destination, name, count, bytes, separator = unpack(ARGV)
local holder = holder_of(lock)
if holder and holder ~= token then return nil end
hold(lock, token, seconds)

local joined, taken = batch_of(staged, 0, UNLIMITED, UNLIMITED, separator)
if taken == 0 then
  if redis.call('LLEN', items) == 0 then return {} end
  redis.call('HSET', batch, 'id', id, 'destination', destination, 'name', name)
  local function stage(...) redis.call('RPUSH', staged, ...) end
  joined, taken = batch_of(items, 0, tonumber(count), tonumber(bytes), separator, stage)
  redis.call('LTRIM', items, taken, -1)
end
local reply = redis.call('HMGET', batch, 'id', 'destination', 'name')
reply[4] = joined
return reply
