-- Read some entries of a queue, each cut to a length, without removing them.
-- KEYS: queue
-- ARGV: bytes to keep of each entry, then the indexes (in rising order for a sorted set)
-- Returns {the entry's beginning, its score if it has one} for each index that is in range.
local queue, kind, entries = KEYS[1], redis.call('TYPE', KEYS[1]).ok, {}

local function add(payload, score)
  if payload then table.insert(entries, {string.sub(payload, 1, ARGV[1]), score or false}) end
end

local function add_ranks(first, last)
  local found = redis.call('ZRANGE', queue, first, last, 'WITHSCORES')
  for i = 1, #found, 2 do add(found[i], found[i + 1]) end
end

-- Neighbours are read together, as Kvrocks walks from the front for each command.
if kind == 'zset' and ARGV[#ARGV] - ARGV[2] == #ARGV - 2 then
  add_ranks(ARGV[2], ARGV[#ARGV])
  return entries
end
for i = 2, #ARGV do
  if kind == 'zset' then add_ranks(ARGV[i], ARGV[i]) end
  if kind == 'list' then add(redis.call('LINDEX', queue, ARGV[i])) end
end
return entries
