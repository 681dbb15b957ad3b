-- Read some entries of a queue, each cut to a length, without removing them.
-- KEYS: queue
-- ARGV: bytes to keep of each entry, bytes to load before stopping, 1 to read neighbours together,
--   then the indexes (in rising order for a sorted set)
-- Returns {how many of the indexes were read, {the entry's beginning, its score if it has one} for
--   each of those that is in range}.
local queue, kind, entries = KEYS[1], redis.call('TYPE', KEYS[1]).ok, {}
local kept, bytes, together, indexes = ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1', {unpack(ARGV, 4)}

local function add(payload, score)
  if not payload then return end
  bytes = bytes - #payload
  table.insert(entries, {string.sub(payload, 1, kept), score or false})
end

local function add_ranks(first, last)
  local found = redis.call('ZRANGE', queue, first, last, 'WITHSCORES')
  for i = 1, #found, 2 do add(found[i], found[i + 1]) end
end

if together and kind == 'zset' and indexes[#indexes] - indexes[1] == #indexes - 1 then
  add_ranks(indexes[1], indexes[#indexes])
  return {#indexes, entries}
end
for i, index in ipairs(indexes) do
  if kind == 'zset' then add_ranks(index, index) end
  if kind == 'list' then add(redis.call('LINDEX', queue, index)) end
  if bytes <= 0 then return {i, entries} end
end
return {#indexes, entries}
