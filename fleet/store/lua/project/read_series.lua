-- List runs with what is noted of their series. One string is far quicker to read than many.
-- KEYS: an index of runs, the hash of their series
-- Returns a line for each run, the latest first: its id, a space and its note, which may be empty.
local ids, lines = redis.call('ZREVRANGE', KEYS[1], 0, -1), {}
for first = 1, #ids, 1000 do
  local notes = redis.call('HMGET', KEYS[2], unpack(ids, first, math.min(first + 999, #ids)))
  for i = 1, #notes do lines[#lines + 1] = ids[first + i - 1] .. ' ' .. (notes[i] or '') end
end
return table.concat(lines, '\n')
