-- Read the newest items, each cut to a length, without removing them.
-- KEYS: items
-- ARGV: how many, bytes to keep of each
-- Returns {the item's beginning, its whole length} for each, the newest first.
if redis.call('TYPE', KEYS[1]).ok ~= 'list' then return {} end
local latest = {}
for _, item in ipairs(redis.call('LRANGE', KEYS[1], -ARGV[1], -1)) do
  table.insert(latest, 1, {string.sub(item, 1, ARGV[2]), #item})
end
return latest
