-- A host's requests to a site were refused. Rest that host for the site, or the site for everyone
-- once no host is left to try. A repeat within one wait changes nothing.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with those of Rests.report in politeness.py
-- Returns a Verdict of politeness.py.
-- include clock
-- include crawl
-- include work
-- include parking
-- include holds
-- include rests
local site, host = call.site, call.host
-- A probe may be dropped unsent, or make no item, and another must then follow.
local NEXT_PROBE_MS = call.kind == 'pipeline' and 1000 or 5000
-- Several of a worker's polls.
local HEAD_START_MS = 1000
-- On a list of dead domains every host seems cut off, so only this many may pass a site on.
local MAX_PASSES = 3
-- The more work a likely outage would fail, the longer it is worth waiting out.
local MS_PER_WAITING_REQUEST = 1000

local function site_count(name) return tonumber(redis.call('ZSCORE', call.prefix .. name, site)) or 0 end
local successes = site_count('site-pages') - site_count('site-failed')
local is_known = call.is_confirmed or call.has_answered or successes > 0 or call.kind == 'ban'

local function other_hosts()
  local hosts = {}
  for _, name in ipairs(call.expected_hosts) do hosts[name] = true end
  for _, job in ipairs(redis.call('ZRANGEBYSCORE', workers, now, '+inf')) do
    hosts[redis.call('HGET', lease_of(job), 'host') or ''] = true
  end
  hosts[''], hosts[host] = nil, nil
  return host == '' and {} or hosts
end

-- Each wait is twice the one before, but a last probe is sent when it is time to give up.
local function prolong(rest, deadline)
  local wait = rest.ends - now
  if wait <= 0 then
    wait = math.min(call.first_wait_ms * 2 ^ rest.waits, call.longest_wait_ms, deadline - now)
    rest.waits = rest.waits + 1
  end
  wait, rest.has_retry_after = math.max(wait, call.wait_ms), call.wait_ms > 0
  rest.ends, rest.is_dismissed = now + wait, nil
  save_rest(rest)
  hold(site, rest.host, wait, call.kind == 'pipeline' and NEXT_PROBE_MS or math.max(wait, NEXT_PROBE_MS))
  return 'rest'
end

-- Hosts take turns to probe, or one that is still banned could keep the site from all the others.
local function note_turn(rest)
  local has_untried = false
  rest.tried = rest.tried or {}
  for name in pairs(other_hosts()) do has_untried = has_untried or not rest.tried[name] end
  if not has_untried then rest.tried = {} end
  if next(other_hosts()) then rest.tried[host] = true end
end

local function add_evidence(rest, more)
  rest.is_confirmed, rest.is_likely = rest.is_confirmed or more.is_confirmed, rest.is_likely or more.is_likely
  return rest
end

-- How long the evidence allows the site to rest for everyone, in ms.
local function patience_of(rest)
  if rest.is_confirmed then return math.huge end
  if not is_known then return 0 end
  local least = call.is_denial and 0 or call.grace_ms
  if not rest.is_likely then return least end
  local at_stake = site_count('site-queued') * MS_PER_WAITING_REQUEST
  -- The site's work is not counted until the first wait has had it parked.
  return at_stake > call.grace_ms and at_stake or math.max(least, call.first_wait_ms)
end

local function dismiss(rest)
  if not rest.is_dismissed then
    lift(site, rest.host)
    if call.wait_ms > 0 then hold(site, rest.host, call.wait_ms) end
  end
  rest.is_dismissed, rest.successes, rest.ends = true, successes, now
  save_rest(rest)
  return 'proceed'
end

local function rest_everyone(rest)
  rest.patience = math.max(rest.patience or 0, patience_of(add_evidence(rest, call)))
  rest.patience = math.min(rest.patience, call.give_up_ms)
  if now < rest.since + rest.patience then
    if rest.ends <= now then note_turn(rest) end
    prolong(rest, rest.since + rest.patience)
    for name in pairs(rest.tried or {}) do hold(site, name, rest.ends - now + HEAD_START_MS, 0) end
    return 'rest'
  end
  if rest.is_dismissed or rest.patience < call.give_up_ms then return dismiss(rest) end
  forget_rest(route_of(''))
  give_up(site, call.reason)
  return 'give up'
end

-- A dismissed refusal spares the next request a rest or a tour of the hosts, until the site answers someone.
local function refusal_of(name)
  local rest = read_rest(name)
  return rest and not (rest.is_dismissed and rest.successes ~= successes) and rest
end

local function may_pass_on()
  local passes = 0
  for name in pairs(other_hosts()) do passes = passes + (refusal_of(name) and 1 or 0) end
  return passes < MAX_PASSES
end

forget_stale_rests()
local everyone = refusal_of('')
if everyone then return rest_everyone(everyone) end

local own = refusal_of(host)
-- A dead domain is not worth trying from every host, but a 403 may be meant for this one alone.
local is_plain = is_known or call.kind == 'block'
if not (own or is_plain or call.may_be_cut_off and may_pass_on()) then return 'proceed' end
own = own or new_rest(host)
own.is_tentative = not (is_plain or own.is_confirmed) or nil

local refused = {add_evidence(own, call)}
everyone = add_evidence(new_rest(''), own)
for name in pairs(other_hosts()) do
  local rest = refusal_of(name)
  if not rest then return prolong(own, math.huge) end
  table.insert(refused, rest)
  add_evidence(everyone, rest)
end

local is_worth_a_rest = patience_of(everyone) > 0
for _, rest in ipairs(refused) do
  if is_worth_a_rest or #refused == 1 then forget_rest(route_of(rest.host)) else dismiss(rest) end
end
return is_worth_a_rest and rest_everyone(everyone) or 'proceed'
