local SLICE = 500

-- Read a list from `first` on: at most `count` entries, and `bytes` unless the first is larger.
-- Returns them as a few strings, joined by `separator`, which a client parses far faster than an
-- array; and how many they are. Slices start small, so huge entries don't load by the hundred.
local function batch_of(key, first, count, bytes, separator, on_slice)
  local joined, taken, size = {}, 0, 4
  while taken < count and bytes > 0 do
    local from = first + taken
    local slice = redis.call('LRANGE', key, from, from + math.min(size, count - taken) - 1)
    local fitting = 0
    for i = 1, #slice do
      bytes = bytes - #slice[i]
      if bytes < 0 and taken + fitting > 0 then break end
      fitting = i
    end
    if fitting == 0 then break end
    if on_slice then on_slice(unpack(slice, 1, fitting)) end
    joined[#joined + 1] = table.concat(slice, separator, 1, fitting)
    taken, size = taken + fitting, math.min(size * 2, SLICE)
  end
  return joined, taken
end
