-- Return a batch of parked work to the queue and the start URLs, unless a worker is still running.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua
-- Returns how many went back. Call it until that is 0.
-- include clock
-- include crawl
-- include work
-- include parking
local PER_CALL, BYTES_PER_CALL = 1000, 2 * 1024 * 1024
local sites = redis.call('ZRANGE', parked_sites, 0, PER_CALL - 1)
if #sites == 0 or redis.call('ZCOUNT', workers, now, '+inf') > 0 then return 0 end

-- A first write that frees memory lets a full Redis run the script.
redis.call('ZREMRANGEBYSCORE', pauses, '-inf', now)
local total, bytes = 0, 0
local function receive(work)
  put_back(work)
  total, bytes = total + 1, bytes + #work
end
for _, site in ipairs(sites) do
  -- Last first, as each goes back to the front, and one at a time, as it may be of any size.
  while total < PER_CALL and bytes < BYTES_PER_CALL and unpark(site, 1, true, receive) > 0 do end
end
return total
