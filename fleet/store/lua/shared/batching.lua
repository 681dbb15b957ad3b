local SLICE = 500

-- The entries of a list from `first` on: at most `count`, and `bytes` unless the first is larger.
-- Slices start small, so that huge entries are not loaded by the hundred.
local function batch_of(key, first, count, bytes)
  local entries, taken, slice = {}, 0, 4
  while taken < count do
    local from = first + taken
    local found = redis.call('LRANGE', key, from, from + math.min(slice, count - taken) - 1)
    if #found == 0 then break end
    for i = 1, #found do
      local entry = found[i]
      bytes = bytes - #entry
      if bytes < 0 and taken > 0 then return entries end
      taken = taken + 1
      entries[taken] = entry
    end
    slice = math.min(slice * 2, SLICE)
  end
  return entries
end

-- One string of lines where that is unambiguous: a client parses it far faster than an array.
local function packed(entries)
  if #entries == 0 or table.concat(entries):find('\n', 1, true) then return entries end
  return table.concat(entries, '\n')
end
