-- Revoke the leases of workers that are gone, and put back the work that they held.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with `jobs`
-- Returns how many seeds and requests they held.
-- include clock
-- include expiry
-- include crawl
-- include work
-- include failing
-- include revoking
local total = 0
for _, job in ipairs(call.jobs) do
  -- A first write that frees memory lets a full Redis run the script.
  if redis.call('ZREM', workers, job) == 1 then total = total + revoke(job, true) end
end
return total
