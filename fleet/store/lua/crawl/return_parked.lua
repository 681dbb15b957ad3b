-- Return a batch of parked work to the queue and the start URLs, unless a worker is still running.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua
-- Returns how much it did. Call it until that is 0.
-- include clock
-- include crawl
-- include work
-- include parking
-- include holds
local PER_CALL, BYTES_PER_CALL = 250, 2 * 1024 * 1024
if redis.call('ZCOUNT', workers, now, '+inf') > 0 then return 0 end
local lines = redis.call('ZRANGE', parked_sites, 0, PER_CALL - 1)
if #lines == 0 then
  if uses_lines then
    redis.call('HDEL', state, 'uses_lines', 'has_unknown_sites', 'surveyed_seeds', 'surveyed_requests')
  end
  redis.call('UNLINK', site_queued)
  return forget_ended_holds(now)
end

-- A first write that frees memory lets a full Redis run the script.
redis.call('HDEL', state, 'only_site')
local total, bytes = 0, 0
local function receive(work)
  put_back(work)
  bytes = bytes + #work
  return bytes >= BYTES_PER_CALL
end
for _, line in ipairs(lines) do
  if total >= PER_CALL or bytes >= BYTES_PER_CALL then break end
  local count = unpark(line, PER_CALL - total, true, receive) -- Last first, as each goes to the front.
  add_to(site_returned, (site_and_slot(line)), count)
  total = total + math.max(count, 1)
end
save_counts()
return total
