-- Read some entries of a queue, each cut to a length, and leave it as it is.
-- KEYS: queue    ARGV: bytes to keep of each entry, then indexes
-- Returns {the entry's beginning, its score if it has one} for each index that is in range.
local queue, kind, entries = KEYS[1], redis.call('TYPE', KEYS[1]).ok, {}
for i = 2, #ARGV do
  local payload, score
  if kind == 'zset' then
    payload, score = unpack(redis.call('ZRANGE', queue, ARGV[i], ARGV[i], 'WITHSCORES'))
  elseif kind == 'list' then
    payload = redis.call('LINDEX', queue, ARGV[i])
  end
  if payload then table.insert(entries, {string.sub(payload, 1, ARGV[1]), score or false}) end
end
return entries
