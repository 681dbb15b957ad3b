-- Remove seeds or requests that a rule excludes from one key, and count those that were still there.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with the `rule` and the `key`, or else how many were
--   `dropped` elsewhere; then the entries to remove. From a list, it takes the first `turn` entries
--   and puts those that are to stay at the back.
-- Returns nothing.
-- include size
-- include crawl
-- include work
-- include exclusions
local key, dropped = call.key, call.dropped or 0
local is_counted_by_site = redis.call('EXISTS', site_returned) == 1

local function count(entry)
  dropped = dropped + 1
  if is_counted_by_site then add_to(site_returned, site_in(entry), -1) end
end

if call.turn then
  local is_unwanted, taken = {}, redis.call('LPOP', key, call.turn) or {}
  for i = 2, #ARGV do is_unwanted[ARGV[i]] = true end
  for i = 1, #taken do
    local entry = taken[i] or '' -- Kvrocks pops an empty string as nil.
    if is_unwanted[entry] then count(entry) else redis.call('RPUSH', key, entry) end
  end
elseif key then
  local remove = type_of(key) == 'zset' and 'ZREM' or 'SREM'
  for i = 2, #ARGV do
    if redis.call(remove, key, ARGV[i]) == 1 then count(ARGV[i]) end
  end
end
if dropped > 0 then count_excluded(call.rule, dropped) end
