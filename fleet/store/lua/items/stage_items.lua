-- Move a batch from the head of the items to the staging list, unless one is there already.
-- Safe to repeat.
-- KEYS: drain lock, batch, staged items, items, count of drained items, era
-- ARGV: lock token, lock seconds, a format for the new batch's id, destination id, destination name,
--   most items, most bytes, separator, the era and the count of the destination's Place (items.py)
-- Returns {batch id, destination id, destination name, joined entries}, {} if there are no items,
--   0 if Redis has yet to reach that place, or nil if another drain holds the lock.
-- include clock
-- include locking
-- include batching
local UNLIMITED = 2 ^ 50
local lock, batch, staged, items, drained_key, era_key = unpack(KEYS)
local token, seconds, id, destination, name, count, bytes, separator = unpack(ARGV)
local holder = holder_of(lock)
if holder and holder ~= token then return nil end
hold(lock, token, seconds)

local era, drained = tonumber(redis.call('GET', era_key)) or 0, redis.call('GET', drained_key) or 0
local its_era, its_count = tonumber(ARGV[9]), tonumber(ARGV[10])
if its_era > era or its_era == era and its_count > drained + redis.call('LLEN', staged) then return 0 end

local joined, taken = batch_of(staged, 0, UNLIMITED, UNLIMITED, separator)
if taken == 0 then
  if redis.call('LLEN', items) == 0 then return {} end
  local function stage(...) redis.call('RPUSH', staged, ...) end
  joined, taken = batch_of(items, 0, tonumber(count), tonumber(bytes), separator, stage)
  redis.call('LTRIM', items, taken, -1)
  redis.call('HSET', batch, 'id', string.format(id, era, drained + taken), 'destination', destination, 'name', name)
end
local reply = redis.call('HMGET', batch, 'id', 'destination', 'name')
reply[4] = joined
return reply
