-- Return a batch of parked work to the queue and the start URLs, unless a worker is still running.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua
-- Returns how many went back. Call it until that is 0.
-- include clock
-- include crawl
-- include work
-- include parking
local PER_CALL = 1000
local sites = redis.call('ZRANGE', parked_sites, 0, PER_CALL - 1)
if #sites == 0 or redis.call('ZCOUNT', workers, now, '+inf') > 0 then return 0 end

-- A first write that frees memory lets a full Redis run the script.
redis.call('ZREMRANGEBYSCORE', pauses, '-inf', now)
local total = 0
for _, site in ipairs(sites) do
  -- Last first, as each goes back to the front.
  if total < PER_CALL then total = total + unpark(site, PER_CALL - total, true, put_back) end
end
return total
