-- Read the newest items, each cut to a length, without removing them.
-- KEYS: items
-- ARGV: how many, bytes to keep of each
-- Returns {the item's beginning, its whole length} for each, the newest first.
if redis.call('TYPE', KEYS[1]).ok ~= 'list' then return {} end
local latest = {}
-- One at a time, as each may be of any size.
for i = 1, tonumber(ARGV[1]) do
  local item = redis.call('LINDEX', KEYS[1], -i)
  if not item then break end
  latest[i] = {string.sub(item, 1, ARGV[2]), #item}
end
return latest
