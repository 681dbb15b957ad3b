-- Delete entries from lines.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, then a line and an entry for each
-- Returns how many were still there.
-- include crawl
-- include work
-- include parking
local total = 0
for i = 2, #ARGV, 2 do
  local count = redis.call('ZREM', parked_for(ARGV[i]), ARGV[i + 1])
  count_unparked(ARGV[i], count)
  total = total + count
end
save_counts()
return total
