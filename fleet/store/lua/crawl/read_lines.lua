-- Read the entries of some lines, without removing them.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with the `lines`, how many of the first one to `skip`, and
--   how many entries to read at `most`; and how many of `each` line, or -1 for all
-- Returns {how many lines it read to their end, {line's number, entry, score} for each entry}.
-- include crawl
-- include work
-- include parking
local found, bytes = {}, 2 * 1024 * 1024
for number, line in ipairs(call.lines) do
  local first = number == 1 and call.skip or 0
  for index = first, first + call.most do
    if index == call.each then break end
    if #found == call.most or bytes <= 0 then return {number - 1, found} end
    local entry, score = unpack(redis.call('ZRANGE', parked_for(line), index, index, 'WITHSCORES'))
    if not entry then break end
    table.insert(found, {number - 1, entry, score})
    bytes = bytes - #entry
  end
end
return {#call.lines, found}
