-- Replace the oldest lines by a pack of them, unless another process has done so.
-- KEYS: lines, packs
-- ARGV: how many packs there were before the lines were read, how many lines, the last, the pack
-- Returns 1 if it has replaced them.
local lines, packs = unpack(KEYS)
if redis.call('LLEN', packs) ~= tonumber(ARGV[1]) then return 0 end
if redis.call('LINDEX', lines, ARGV[2] - 1) ~= ARGV[3] then return 0 end
-- A full Redis lets a script add once it has removed.
redis.call('LTRIM', lines, ARGV[2], -1)
redis.call('RPUSH', packs, ARGV[4])
return 1
