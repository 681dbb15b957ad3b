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
    local failure = redis.call('HGET', failures, id)
    if string.sub(work, 1, 1) ~= 'b' and not is_file(cjson.decode(failure)) then
      redis.call('HSET', retried_failures, digest_of(work), failure)
      -- It is no longer one of its site's pages, or a spent budget would drop it.
      add_to(site_pages, site_in(cjson.decode(failure).url), -1)
      redis.call('HINCRBY', state, 'count:retried', 1)
    end
    drop_failure(id)
    total = total + 1
  end
end
redis.call('UNLINK', call.prefix .. 'given-up') -- Or they would fail again, untried.
return total
