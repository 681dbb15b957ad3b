-- The one call that a worker makes: apply its results, renew its lease, revoke expired leases, and
-- claim more work. It is safe to repeat: a sequence number that was already applied is only answered.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with those that Lease.sync in lease.py adds; then the
--   results (see shared/results.lua)
-- Returns the fields of Answer in lease.py: {1 if the worker's earlier claims are void, new claims,
--   1 if it is to run start(), 1 if the crawl has work anywhere, 1 if some can be claimed now, the
--   reason to close, how many fingerprints the dupefilter has taken, its epoch, the seconds after
--   which it forgets one, the rules if they changed, 1 if the work left is held back,
--   1 if committed parts are left, the cookies that have changed, the holds that have changed,
--   1 if the next call has more work to sort into lines, the exclusions if they changed, what
--   pages are kept for}.
-- include clock
-- include expiry
-- include size
-- include crawl
-- include work
-- include failing
-- include revoking
-- include parking
-- include holds
-- include dupefilter
-- include parts
-- include redirects
-- include cookies
-- include exclusions
-- include budget
-- include queueing
-- include coverage
-- include results
-- include intake
-- include claiming
-- include closing
local job, lease = call.job, lease_of(call.job)
local filter = open_dupefilter(call.dupefilter)
local part = read_committed_part(call.key_types)

local function page_limit() return tonumber(redis.call('HGET', state, 'page_limit')) end

-- Returns what claim_work does, unless the worker is leaving.
local function apply_call(is_void)
  -- A full Redis refuses a script only at its first write, so this one makes it all or nothing.
  redis.call('HSET', lease, 'sequence', call.sequence, 'void', is_void and 1 or 0, 'host', call.host)
  if is_void then
    revoke(job, false)
    correct_crash_counts(job, call.was_cut_off)
  end
  survey_intake()
  note_room()
  note_permits()
  if part then
    drop_committed_part()
    apply_results(part, filter, not call.is_leaving)
  end
  apply_results(ARGV, filter, not call.is_leaving)
  save_parked()
  trim_cookies()
  if tonumber(call.own_requests) then redis.call('HSET', state, 'own_requests', call.own_requests) end
  if type(call.own_sample) == 'string' then redis.call('HSET', lease, 'own_sample', call.own_sample) end
  if call.is_leaving then
    redis.call('HSET', lease, 'claimed', 0)
    revoke(job, false)
    save_counts()
    return note_intake()
  end

  note_progress(call.sequence == 1)
  note_close_limit()
  redis.call('ZADD', workers, now + call.lease_ms, job)
  if is_void then redis.call('ZREM', expiries, lease) end
  if call.may_take_over then
    for _, dead in ipairs(redis.call('ZRANGEBYSCORE', workers, '-inf', now)) do revoke(dead, true) end
  end

  local free_slots, limit = call.free_slots, page_limit()
  if close_limits.pagecount then
    limit = math.min(limit or math.huge, counter('pages_before_limits') + close_limits.pagecount)
  end
  if limit then free_slots = math.min(free_slots, limit - counter('pages') - count_in_flight()) end
  forget_ended_holds(now - ENDED_HOLD_MS)
  local claimed, origins = claim_work(free_slots)
  note_intake()
  if call.has_start and free_slots > 0 then
    redis.call('HSETNX', state, 'start', job .. '/start:' .. call.sequence)
  end
  local is_busy = call.is_busy or #claimed > 0
  redis.call('HSET', lease, 'claimed', #claimed, 'origins', cjson.encode(origins),
    'busy', is_busy and 1 or 0, 'alone', call.isolated_claim, 'if_it_dies', call.crash_failure)
  return claimed, origins
end

-- What claim_work returned in the worker's last call, as far as it still holds that.
local function last_claimed()
  local count, origins = unpack(redis.call('HMGET', lease, 'claimed', 'origins'))
  local claimed = {}
  for i = 1, tonumber(count) or 0 do
    claimed[i] = redis.call('HGET', held_by(job), claim_id(i)) or nil
    if not claimed[i] then break end
  end
  return claimed, cjson.decode(origins or '{}')
end

local function new_claims(claimed, origins)
  local claims, has_history = {}, #claimed > 0 and redis.call('EXISTS', crash_counts, retried_failures) > 0
  for i, work in ipairs(claimed) do
    local kind, _, payload = unpack_work(work)
    local digest = has_history and redis.sha1hex(payload)
    local crashes = digest and tonumber(redis.call('HGET', crash_counts, digest))
    local failure = digest and redis.call('HGET', retried_failures, digest)
    claims[i] = {claim_id(i), kind, payload, crashes == SUSPECT_CRASHES, failure, unpack(origins.claims[i])}
  end
  return claims
end

local function answer(is_repeat, claimed, origins)
  if not claimed then claimed, origins = last_claimed() end
  local start = redis.call('HGET', state, 'start')
  local first_line = tonumber(redis.call('ZRANGE', parked_sites, 0, 0, 'WITHSCORES')[2])
  local has_parked, is_parked_due = first_line ~= nil, first_line ~= nil and first_line <= now
  local is_waiting = is_parked_due or count_seeds() > 0 or redis.call('EXISTS', queue) == 1
  local is_held_back = has_parked and not is_parked_due or is_waiting and origins.met_a_hold == true
  local has_work = is_waiting or has_parked
    or call.has_start and start ~= 'done' or count_in_flight() > 0
  local seen, limit = filter.total(), page_limit()
  local fields = redis.call('HMGET', state, 'close_reason', 'close_limit', 'refusal',
    'keeping', 'run', 'sampled:failed', 'sampled:lacking', 'sampled:empty')
  local close, close_limit, refusal = unpack(fields)
  close = close or close_limit
  if close or refusal then
    close = close or 'refused'
  elseif limit and counter('pages') >= limit then
    close = 'page_limit'
  elseif not has_work
    and (call.closes_when_done or counter('close_when_done') == 1 and counter('finished') + seen > 0)
    and redis.call('EXISTS', unpack(start_keys)) == 0 and not is_anyone_busy(now) then
    close = 'finished'
  end
  local is_void = redis.call('HGET', lease, 'void') == '1' or not redis.call('ZSCORE', workers, job)
  local won_start = start == job .. '/start:' .. call.sequence
  -- A repeat writes nothing, so the worker would not notice if Redis lost the cookies that it read.
  local cookies = not is_repeat and call.cookies_since ~= cjson.null and cookie_update(call.cookies_since)
  return {is_void, new_claims(claimed, origins), won_start, has_work, is_waiting, close, seen, counter('epoch'),
    filter.recrawl_after, changed_rules(), is_held_back,
    redis.call('EXISTS', committed_parts), cookies, changed_holds(demand.holds_since),
    origins.is_sorting == true, changed_exclusions(call.exclusions_version), {unpack(fields, 4)}}
end

call.key_types[dupefilter] = filter.type
local wrong_type = wrong_type_among(call.key_types)
if wrong_type then return redis.error_reply(wrong_type) end

local applied = tonumber(redis.call('HGET', lease, 'sequence')) or 0
if call.sequence < applied then return redis.error_reply('STALE an abandoned call arrived late') end
if call.sequence == applied then return answer(true) end
-- A gap means that Redis lost writes, as in a failover. No lease means that it was revoked.
local has_gap = call.sequence > applied + 1
if has_gap and tonumber(call.own_requests) then
  -- A lone worker can't redo them. Its results stay out, as another may begin under these keys.
  local refusal = answer(true, {}, {claims = {}})
  refusal[1] = true
  return refusal
end
return answer(false, apply_call(has_gap or not redis.call('ZSCORE', workers, job)))
