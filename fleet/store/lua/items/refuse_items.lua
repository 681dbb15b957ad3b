-- Move the entries that a database refuses from the staged batch to the refused items. They count
-- as drained. Safe to repeat.
-- KEYS: drain lock, batch, staged items, refused items, count of drained items
-- ARGV: lock token, lock seconds, batch id, the batch's length, 1 if the rest of it is written,
--   a value that no entry has, then the entries' indexes
-- Returns 1, or nil if this drain has lost the lock.
-- include clock
-- include locking
local lock, batch, staged, refused, drained = unpack(KEYS)
local token, seconds, id, length, is_rest_written, removed = unpack(ARGV, 1, 6)
-- A drain that had the lock meanwhile may have written the whole batch.
if holder_of(lock) ~= token then return nil end
if redis.call('HGET', batch, 'id') ~= id or redis.call('LLEN', staged) ~= tonumber(length) then
  return 1
end
hold(lock, token, seconds)

for i = 7, #ARGV do
  redis.call('RPUSH', refused, redis.call('LINDEX', staged, ARGV[i]) or '')
  redis.call('LSET', staged, ARGV[i], removed)
end
if is_rest_written == '1' then
  redis.call('DEL', batch, staged)
  redis.call('INCRBY', drained, length)
else
  redis.call('INCRBY', drained, redis.call('LREM', staged, 0, removed))
end
return 1
