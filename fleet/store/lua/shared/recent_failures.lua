-- The failures are a hash, too large to search for the latest. From here on, record_failure also
-- keeps their ids in the crawl's state, the latest first.
local RECENT_FAILURES, ID_AND_SPACE = 20, 41
local list_failure = record_failure

local function record_failure(description, work)
  list_failure(description, work)
  local failure = cjson.decode(description)
  local id = redis.sha1hex(work or failure.url .. failure.reason)
  if redis.call('HEXISTS', failures, id) == 0 then return end
  local ids = id .. ' ' .. (redis.call('HGET', state, 'recent_failures') or '')
  redis.call('HSET', state, 'recent_failures', string.sub(ids, 1, RECENT_FAILURES * ID_AND_SPACE))
end
