-- Put failed seeds and requests back. Safe to repeat.
-- KEYS, ARGV[1]: see shared/crawl.lua, with `ids`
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
      redis.call('HSET', notes, digest_of(work), redis.call('HGET', failures, id))
    end
    drop_failure(id)
    total = total + 1
  end
end
return total
