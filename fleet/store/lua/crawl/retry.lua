-- Put failed seeds and requests back in their queues. Safe to repeat.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with the failures' `ids`
-- Returns how many were put back.
-- include crawl
-- include work
-- include failing
local total = 0
for _, id in ipairs(call.ids) do
  local work = redis.call('HGET', failed_payloads, id)
  if work then
    put_back(work)
    -- The worker that claims it reads what the failed attempt had already stored.
    if string.sub(work, 1, 1) ~= 'b' then
      redis.call('HSET', retried_failures, digest_of(work), redis.call('HGET', failures, id))
    end
    drop_failure(id)
    total = total + 1
  end
end
redis.call('UNLINK', call.prefix .. 'given-up') -- Or they would fail again, untried.
return total
