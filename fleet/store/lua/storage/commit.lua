-- Gives a blob that has been written its name, in place of any that had it.
-- ARGV: the keys' prefix, the entry, the name, "pinned" or "evictable"
-- Returns 1, or 0 if the write took so long that it was given up.
-- include blobs
local entry, name, state = ARGV[2], ARGV[3], ARGV[4]

if redis.call('ZREM', PENDING, entry) == 0 then
  discard(entry)
  return 0
end
count(entry, 'pending', -1)
drop(name)
redis.call('HSET', ENTRIES, name, entry)
redis.call('ZADD', NAMES, 0, name)
count(entry, state, 1)
if state == 'evictable' then
  local queue = base .. 'evictable:' .. select(3, parse(entry))
  local latest = redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2] or 0
  redis.call('ZADD', queue, string.format('%d', latest + 1), name)
end
return 1
