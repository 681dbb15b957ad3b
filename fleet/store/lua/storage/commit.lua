-- Gives a blob that has been written its name, in place of any that had it.
-- ARGV: the keys' prefix, the entry, the name, "pinned", "evictable" or "favoured"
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
if state ~= 'pinned' then
  local place = ':' .. select(3, parse(entry))
  local function latest(of) return redis.call('ZRANGE', base .. of .. place, -1, -1, 'WITHSCORES')[2] or 0 end
  local score = math.max(latest('evictable'), latest('favoured')) + 1
  redis.call('ZADD', base .. state .. place, string.format('%d', score), name)
end
return 1
