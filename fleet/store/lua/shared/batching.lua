-- Redis can't tell an entry's size without loading it, so only reading one at a time is sure to
-- load no more than one too many. That would double the time of a large export. So a read takes
-- one more for each few thousand in the list, as long as the entries before it were small.
local LENGTH_PER_ENTRY, MOST_PER_READ = 4096, 32

-- Read up to `count` entries of a list, until they come to `bytes`. It goes right from the index
-- `first`, or left if that is negative, and then in no particular order.
local function read_batch(key, first, count, bytes)
  local is_leftwards, length = first < 0, redis.call('LLEN', key)
  local passed = is_leftwards and -first - 1 or first
  local most = math.min(math.ceil(length / LENGTH_PER_ENTRY), MOST_PER_READ)
  count = math.min(count, length - passed)
  local entries, taken, largest = {}, 0, bytes
  while taken < count and bytes > 0 do
    local from = passed + taken
    local to = from + math.min(most, math.ceil(bytes / largest), count - taken) - 1
    if is_leftwards then from, to = -to - 1, -from - 1 end
    local slice = redis.call('LRANGE', key, from, to)
    largest = 1
    for i = 1, #slice do
      if bytes <= 0 and not is_leftwards then break end
      local entry = slice[i]
      taken, bytes = taken + 1, bytes - #entry
      entries[taken] = entry
      if #entry > largest then largest = #entry end
    end
  end
  return entries
end

-- A client parses one string far faster than an array. False stands for no entries.
local function join(entries, separator) return #entries > 0 and table.concat(entries, separator) end
