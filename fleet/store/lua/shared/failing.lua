-- The crawl's list of failures.
local RECENT_FAILURES = 20

local function drop_failure(id)
  local size = redis.call('HSTRLEN', failures, id) + redis.call('HSTRLEN', failed_payloads, id)
  if size == 0 then return end
  redis.call('HDEL', failures, id)
  redis.call('HDEL', failed_payloads, id)
  redis.call('HINCRBY', state, 'failure_bytes', -size)
end

-- List a failure, with the work to retry if there is any. Past the limits, only count its reason.
local function record_failure(description, work)
  local failure = cjson.decode(description)
  local id = redis.sha1hex(work or failure.url .. failure.reason)
  local size = #description + #(work or '')
  drop_failure(id)
  if redis.call('HLEN', failures) >= call.max_failures
    or counter('failure_bytes') + size > call.max_failure_bytes then
    redis.call('HINCRBY', unlisted, failure.reason, 1)
    redis.call('HINCRBY', state, 'unlisted', 1)
    return
  end
  redis.call('HSET', failures, id, description)
  if work then redis.call('HSET', failed_payloads, id, work) end
  redis.call('HINCRBY', state, 'failure_bytes', size)
  -- The hash is too large to search for the latest, so their ids are kept apart.
  local ids = id .. ' ' .. (redis.call('HGET', state, 'recent_failures') or '')
  redis.call('HSET', state, 'recent_failures', string.sub(ids, 1, RECENT_FAILURES * (#id + 1)))
end
