-- Redis can't tell an entry's size without loading it, so only reading one at a time is sure to
-- load no more than one too many. That would double the time of a large export. So a read takes
-- one more for each few thousand in the list, as long as the entries before it were small.
local LENGTH_PER_ENTRY, MOST_PER_READ = 4096, 32

-- Read up to `count` entries of a list, until they come to `bytes`. It goes right from the index
-- `first`, or left if that is negative, and then in no particular order.
-- Returns them as a few strings, joined by `separator`, which a client parses far faster than an
-- array; and how many they are.
local function batch_of(key, first, count, bytes, separator, on_slice)
  local is_leftwards, length = first < 0, redis.call('LLEN', key)
  local passed = is_leftwards and -first - 1 or first
  local most = math.min(math.ceil(length / LENGTH_PER_ENTRY), MOST_PER_READ)
  count = math.min(count, length - passed)
  local joined, taken, size = {}, 0, 1
  while taken < count and bytes > 0 do
    local from, before = passed + taken, bytes
    local to = from + math.min(size, count - taken) - 1
    if is_leftwards then from, to = -to - 1, -from - 1 end
    -- Redis is slow to turn a Lua number into an argument.
    local slice = redis.call('LRANGE', key, string.format('%d', from), string.format('%d', to))
    local fitting = #slice
    for i = 1, fitting do
      bytes = bytes - #slice[i]
      if bytes <= 0 and not is_leftwards then
        fitting = i
        break
      end
    end
    if on_slice then on_slice(unpack(slice, 1, fitting)) end
    joined[#joined + 1] = table.concat(slice, separator, 1, fitting)
    taken = taken + fitting
    size = math.min(most, math.ceil(bytes * fitting / (before - bytes + 1)))
  end
  return joined, taken
end
