-- Read the next batch of the staged items and then of the list, without removing any. A drain may be
-- taking items from the head meanwhile, so the last entry read is used to find the position again.
-- KEYS: staged items, items
-- ARGV: index, most items, most bytes, separator, the entry that was last read before the index
-- Returns {the index of the first entry, the joined entries}.
-- include batching
local staged, items = unpack(KEYS)
local index, previous = tonumber(ARGV[1]), ARGV[5]
local staged_count = redis.call('LLEN', staged)

local function locate(i)
  if i < staged_count then return staged, i end
  return items, i - staged_count
end

local function index_after_previous(key, offset)
  if index <= offset then return nil end
  local found = redis.call('LPOS', key, previous, 'COUNT', 0, 'MAXLEN', index - offset)
  return found[1] and offset + found[#found] + 1
end

if previous and redis.call('LINDEX', locate(index - 1)) ~= previous then
  -- If it has gone too, then all that is left came after it.
  index = index_after_previous(items, staged_count) or index_after_previous(staged, 0) or 0
end
local key, first = locate(index)
return {index, (batch_of(key, first, tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]))}
