-- A worker's one call: commit results, renew the lease, take back dead workers' work, claim more.
-- It is safe to repeat: a sequence number that was already applied only gets its answer again.
-- KEYS, ARGV[1]: see shared/crawl.lua and Lease.sync    ARGV[2...]: see shared/results.lua
-- Returns {1 if the earlier claims are void, new claims, 1 if it won start(), 1 if the crawl has
-- work anywhere, 1 if some waits to be claimed, why to close, what the dupefilter has taken, its
-- epoch, the seconds after which it forgets, {turns, changed rules, 1 if all parked work must wait}}.
-- include clock
-- include size
-- include crawl
-- include work
-- include failing
-- include revoking
-- include parking
-- include pacing
-- include dupefilter
-- include results
-- include claiming
local job, lease = call.job, lease_of(call.job)
local filter = open_dupefilter(call.dupefilter)

local function page_limit() return tonumber(redis.call('HGET', state, 'page_limit')) end

local function advance(is_void)
  -- A full Redis refuses a script only at its first write, so this one makes it all or nothing.
  redis.call('HSET', lease, 'sequence', call.sequence, 'void', is_void and 1 or 0)
  if is_void then
    revoke(job, false)
    settle_blame(job, call.was_cut_off)
  end
  apply_results(2, filter)
  if call.is_leaving then
    redis.call('HSET', lease, 'claimed', 0)
    return revoke(job, false)
  end

  redis.call('ZADD', workers, now + call.lease_ms, job)
  redis.call('PERSIST', lease)
  if call.may_take_over then
    for _, dead in ipairs(redis.call('ZRANGEBYSCORE', workers, '-inf', now)) do revoke(dead, true) end
  end

  local room, limit = call.room, page_limit()
  if limit then room = math.min(room, limit - counter('pages') - count_in_flight()) end
  local claimed, admitted = 0, 0
  if room > 0 then claimed, admitted = claim_work(room) end
  if call.has_start and room > 0 then
    redis.call('HSETNX', state, 'start', job .. '/start:' .. call.sequence)
  end
  local is_busy = call.is_busy or claimed > 0
  redis.call('HSET', lease, 'claimed', claimed, 'admitted', admitted, 'busy', is_busy and 1 or 0,
    'alone', call.alone, 'if_it_dies', call.if_it_dies)
end

local function new_claims()
  local claims, has_history = {}, redis.call('EXISTS', strikes, notes) > 0
  local claimed, admitted = unpack(redis.call('HMGET', lease, 'claimed', 'admitted'))
  for i = 1, tonumber(claimed) or 0 do
    local id = call.sequence .. ':' .. i
    local work = redis.call('HGET', held_by(job), id)
    if not work then break end
    local kind, _, payload = unpack_work(work)
    local digest = has_history and redis.sha1hex(payload)
    local is_suspect = digest and tonumber(redis.call('HGET', strikes, digest)) == SUSPECT_STRIKES
    local note = digest and redis.call('HGET', notes, digest)
    claims[i] = {id, kind, payload, is_suspect, note, i <= tonumber(admitted)}
  end
  return claims
end

local function answer()
  local start = redis.call('HGET', state, 'start')
  local has_parked, is_parked_due = parked_state()
  local is_waiting = is_parked_due or count_seeds() > 0 or redis.call('EXISTS', queue) == 1
  local has_work = is_waiting or has_parked
    or call.has_start and start ~= 'done' or count_in_flight() > 0
  local seen, limit = filter.total(), page_limit()
  local close = false
  if limit and counter('pages') >= limit then
    close = 'page_limit'
  elseif not has_work and counter('close_when_done') == 1 and counter('finished') + seen > 0
    and redis.call('EXISTS', start_urls) == 0 and not is_anyone_busy(now) then
    close = 'finished'
  end
  local is_void = redis.call('HGET', lease, 'void') == '1' or not redis.call('ZSCORE', workers, job)
  local won_start = start == job .. '/start:' .. call.sequence
  return {is_void, new_claims(), won_start, has_work, is_waiting, close, seen, counter('epoch'),
    filter.recrawl_after, {give_turns(), changed_rules(), has_parked and not is_parked_due}}
end

-- Redis does not undo a script that fails halfway, so what could fail is checked first.
call.key_types[dupefilter] = filter.type
for key, expected in pairs(call.key_types) do
  local found = type_of(key)
  if found ~= 'none' and found ~= expected then
    return redis.error_reply('WRONGTYPE the key ' .. key .. ' is a ' .. found .. ', not a ' .. expected)
  end
end

local applied = tonumber(redis.call('HGET', lease, 'sequence')) or 0
if call.sequence < applied then return redis.error_reply('STALE an abandoned call arrived late') end
if call.sequence > applied then
  -- A gap means that Redis went back in time. No lease means that the worker was taken for dead.
  advance(call.sequence > applied + 1 or not redis.call('ZSCORE', workers, job))
end
return answer()
