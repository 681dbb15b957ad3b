-- Evicts the oldest blobs of a place until it is within its limit, with room for any new entry.
-- ARGV: the keys' prefix, the place, its limit in bytes, the new entry or "", the ms to write it in,
--   and the most that what can't be evicted may then come to
-- Returns "ok", "again" if there is more to evict, or "full", having evicted nothing.
-- include clock
-- include blobs
local place, limit, entry = ARGV[2], tonumber(ARGV[3]), ARGV[4]
local MOST_EVICTED = 200

for _, overdue in ipairs(redis.call('ZRANGEBYSCORE', PENDING, '-inf', now, 'LIMIT', 0, 16)) do
  abandon(overdue)
end

local needed = bytes('pending', place) + bytes('pinned', place)
if entry ~= '' then
  needed = needed + select(2, parse(entry))
  if needed > tonumber(ARGV[6]) then return 'full' end
end

local function next_to_go()
  local function first(state) return unpack(redis.call('ZRANGE', base .. state .. ':' .. place, 0, 0, 'WITHSCORES')) end
  local plain, plain_age = first('evictable')
  local favoured, favoured_age = first('favoured')
  if not (plain and favoured) then return plain or favoured end
  local is_protected = bytes('favoured', place) <= limit / 4
  return (is_protected or tonumber(plain_age) < tonumber(favoured_age)) and plain or favoured
end

local evicted = 0
while bytes('evictable', place) + bytes('favoured', place) > math.max(0, limit - needed) do
  local oldest = next_to_go()
  if not oldest then break end
  if evicted == MOST_EVICTED then return 'again' end
  drop(oldest)
  evicted = evicted + 1
end

if entry ~= '' then
  redis.call('ZADD', PENDING, string.format('%d', now + ARGV[5]), entry)
  count(entry, 'pending', 1)
end
return 'ok'
