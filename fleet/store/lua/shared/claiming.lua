-- Claiming work for a worker: from the lines that it can send soon, by priority and then in turn, or
-- for a crawl of one site, straight from the intake.
-- Work is given out just before a permit is due. The permits themselves are the project's: see
-- project/give_permits.lua. Delays are each worker's own, so it says how much room it has in each
-- download slot.
-- call.demand: see Demand in politeness.py
-- call.room: the slots whose room has changed, where a negative room stands for `call.default_room`
local demand = call.demand
local throttle, rules_version = call.prefix .. 'throttle', call.prefix .. 'rules-version'
-- As in give_permits.lua.
local AHEAD_MS = 500
local LINES_PER_READ, READS_PER_CALL, LINES_OPENED_PER_CALL = 128, 8, 256
-- An unparked request that has not asked for a permit by then may never ask, as when it is cached.
local ADMISSION_MS = 1000
-- Nothing can wake a line that is named after a download slot, so it waits no longer than this.
local SLOT_LINE_WAIT_MS = 5000

local function last_permit_of(site) return call.prefix .. 'turn:' .. site end
local function version() return redis.call('GET', rules_version) or '' end

-- The ms between a site's permits, or 0 if it has no limit. Matches `rate_for` in politeness.py.
local function gap_of(site)
  local domain = site
  while domain and not demand.limits[domain] do domain = string.match(domain, '%.(.*)') end
  local rate = demand.limits[domain or '*'] or 0
  return rate > 0 and 1000 / rate or 0
end

local function last_permit(site) return tonumber(redis.call('GET', last_permit_of(site))) or 0 end
local function next_permit(site, gap) return math.max(now, last_permit(site) + gap) end

-- It is the last permit that is kept, so that a new limit applies at once.
local function note_permits()
  for site, seconds in pairs(demand.next_permits) do
    local last = math.max(now + seconds * 1000 - gap_of(site), last_permit(site))
    redis.call('SET', last_permit_of(site), string.format('%.3f', last))
    expire_later(expiries, last_permit_of(site), math.ceil(seconds * 1000) + 60000)
  end
end

-- {version, throttle's fields and values}, if the version has changed.
local function changed_rules()
  return demand.version ~= version() and {version(), redis.call('HGETALL', throttle)}
end

local function note_room()
  local key, changed, dropped = room_of(call.job), {}, {}
  for slot, room in pairs(call.room) do
    if room < 0 then
      dropped[#dropped + 1] = slot
    else
      changed[#changed + 1], changed[#changed + 2] = slot, string.format('%d', room)
    end
  end
  write_all('HSET', key, changed)
  write_all('HDEL', key, dropped)
end

-- Work whose site is unknown needs no room, as the worker has to look at it first.
local function room_from(stored, slot)
  return slot == '' and math.huge or tonumber(stored) or call.default_room
end

local function admitted_until(site) return call.prefix .. 'admitted:' .. site end

-- What a site's holds and limit allow this worker now. `spare` is how many requests. If that is none,
-- `until_time` is when that could change, unless the hold is only for this host.
local function allowance_of(site, has_holds)
  local allowance = {spare = math.huge, taken = 0, probes = {}}
  for _, name in ipairs(has_holds and {site, call.host ~= '' and hold_name(site, call.host) or nil} or {}) do
    local ends, probe_gap = hold_on(name)
    if ends > now then return {spare = 0, taken = 0, until_time = name == site and ends} end
    if probe_gap then allowance.spare, allowance.probes[name] = 1, probe_gap end
  end
  local gap = site ~= '' and site ~= '*' and gap_of(site) or 0
  if gap > 0 then
    local at = next_permit(site, gap) + gap * (demand.permits[site] or 0)
    at = math.max(at, tonumber(redis.call('GET', admitted_until(site))) or 0)
    local spare = math.max(math.floor((now + AHEAD_MS - at) / gap) + 1, 0)
    allowance.spare, allowance.until_time = math.min(allowance.spare, spare), at - AHEAD_MS
    allowance.gap, allowance.at = gap, at
  end
  limit_to_budget(site, allowance)
  return allowance
end

local function spend(site, allowance)
  if allowance.taken == 0 then return end
  for name, gap in pairs(allowance.probes) do note_probe(name, gap) end
  if allowance.gap then
    local at = math.min(allowance.at + allowance.taken * allowance.gap, now + AHEAD_MS + ADMISSION_MS)
    redis.call('SET', admitted_until(site), string.format('%.3f', at), 'PX', AHEAD_MS + ADMISSION_MS)
  end
end

-- False for an empty line.
local function new_rank(line)
  local score = redis.call('ZRANGE', parked_for(line), 0, 0, 'WITHSCORES')[2]
  return score ~= nil and rank_of(tonumber(score), next_turn())
end

-- Returns whether more are due.
local function rank_due_lines()
  local due = redis.call('ZRANGEBYSCORE', parked_sites, 0, whole(now), 'LIMIT', 0, LINES_OPENED_PER_CALL)
  for i = 1, #due do
    -- A site's lines come due together, and must not always be served in the same order.
    local line = due[call.sequence % 2 == 0 and i or #due + 1 - i]
    local rank = new_rank(line)
    if rank then redis.call('ZADD', parked_sites, whole(rank), line) else count_unparked(line, 0) end
  end
  return #due == LINES_OPENED_PER_CALL
end

-- The best lines that the worker may take from, up to `count`. It moves those that no worker may
-- take from out of the way. If too many are closed to this worker alone, its next call reads on.
local function open_lines(count, allowances, rooms, notes)
  local lines, opened, from = {}, 0, '-inf'
  local has_given_up = redis.call('EXISTS', given_up) == 1
  local has_holds = is_anything_held()

  local function open(line, rank, site, slot)
    local reason = has_given_up and failure_reason(site)
    if not reason then
      if is_spent(site) then
        opened, notes.is_sorting = opened + 1, true
        return drop_over_budget(line)
      end
      if rooms[slot] <= 0 then return end
      opened, allowances[site] = opened + 1, allowances[site] or allowance_of(site, has_holds)
      local until_time = allowances[site].until_time
      if allowances[site].spare == 0 and until_time then
        if slot ~= site then until_time = math.min(until_time, now + SLOT_LINE_WAIT_MS) end
        notes.has_moved_lines = true
        return redis.call('ZADD', parked_sites, whole(math.ceil(until_time)), line)
      elseif allowances[site].spare == 0 then
        notes.met_a_hold = true
        return
      end
    end
    table.insert(lines, {name = line, rank = rank, site = site, slot = slot, reason = reason, taken = 0})
  end

  for read = 0, READS_PER_CALL do
    -- The first lines are usually open, so the first read is of hardly more than it needs.
    local size = read == 0 and math.min(count + 4, LINES_PER_READ) or LINES_PER_READ
    local page = redis.call('ZRANGEBYSCORE', parked_sites, from, '(0', 'WITHSCORES', 'LIMIT', 0, size)
    local sites, slots = {}, {}
    for i = 1, #page / 2 do sites[i], slots[i] = site_and_slot(page[2 * i - 1]) end
    for i, stored in ipairs(#page > 0 and redis.call('HMGET', room_of(call.job), unpack(slots)) or {}) do
      rooms[slots[i]] = room_from(stored, slots[i])
      open(page[2 * i - 1], tonumber(page[2 * i]), sites[i], slots[i])
      if #lines == count then return lines end
    end
    if #slots < size then
      redis.call('HDEL', lease_of(call.job), 'read_up_to')
      return lines
    end
    local last = tonumber(page[#page])
    if read == 1 then
      last = math.max(last, tonumber(redis.call('HGET', lease_of(call.job), 'read_up_to')) or last)
    end
    from = '(' .. whole(last)
    if opened >= LINES_OPENED_PER_CALL then break end
  end
  redis.call('HSET', lease_of(call.job), 'read_up_to', string.sub(from, 2))
  notes.is_sorting = notes.is_sorting or notes.has_moved_lines
  return lines
end

-- Give `receive` up to `count` pieces of parked work, each with its site, its download slot, whether
-- it is a probe, and the reason if it is to fail.
local function serve_lines(count, notes, receive)
  notes.is_sorting = rank_due_lines() or notes.is_sorting
  local allowances, rooms = {}, {}
  local lines = open_lines(count, allowances, rooms, notes)
  for _ = 1, count do
    local best
    for i = 1, #lines do
      local line = lines[i]
      if line.rank and (not best or line.rank < best.rank) then
        local allowance = allowances[line.site]
        if line.reason or rooms[line.slot] > 0 and allowance.taken < allowance.spare then best = line end
      end
    end
    if not best then break end
    local allowance, work = not best.reason and allowances[best.site], pop_parked(best.name)
    if work then
      receive(work, best.site, best.slot, allowance and next(allowance.probes) ~= nil, best.reason)
      count_parked(best.site, -1)
    end
    if allowance then rooms[best.slot], allowance.taken = rooms[best.slot] - 1, allowance.taken + 1 end
    best.taken, best.rank = best.taken + 1, new_rank(best.name)
  end

  for site, allowance in pairs(allowances) do spend(site, allowance) end
  save_counts()
  local ranks, emptied = {}, {}
  for _, line in ipairs(lines) do
    if not line.rank then
      emptied[#emptied + 1] = line.name
    elseif line.taken > 0 then
      ranks[#ranks + 1], ranks[#ranks + 2] = whole(line.rank), line.name
    end
    if line.reason and not redis.call('ZSCORE', site_queued, line.site) then
      redis.call('HDEL', given_up, line.site)
    end
  end
  write_all('ZADD', parked_sites, ranks)
  write_all('ZREM', parked_sites, emptied)
end

local function claim_id(number) return string.format('%d:%d', call.sequence, number) end

-- Move up to `slots` seeds and requests into the worker's held claims, named "<sequence>:1" onwards.
-- Returns their work, and what the answer is to say of them. That has the last fields of Work in
-- lease.py for each of the `claims`, and the flags `is_sorting` and `met_a_hold`.
local function claim_work(slots)
  local claimed, fields, origins = {}, {}, {claims = {}}
  local has_holds = is_anything_held()
  local whole_crawl = allowance_of('*', has_holds)
  origins.met_a_hold = whole_crawl.spare == 0
  slots = math.min(slots, whole_crawl.spare)

  local function claim(work, its_site, slot, is_probe, reason)
    is_probe = is_probe or next(whole_crawl.probes) ~= nil
    local number = #claimed + 1
    claimed[number], fields[2 * number - 1], fields[2 * number] = work, claim_id(number), work
    origins.claims[number] = {uses_lines and true, its_site, slot, is_probe, reason or false}
  end

  if site_budget > 0 then use_lines() end
  local site = only_site or ''
  local room = room_from(redis.call('HGET', room_of(call.job), site), site)
  local may_hide_a_site = slots > 0 and room == 0 and counter('has_unknown_sites') == 1
  if only_site and (may_hide_a_site or allowance_of(site, has_holds).spare < math.huge) then use_lines() end
  if uses_lines then
    origins.is_sorting = sort_intake()
    if slots > 0 and demand.version == version() then serve_lines(slots, origins, claim) end
    save_counts()
    if not origins.is_sorting and redis.call('EXISTS', parked_sites) == 0 then
      redis.call('UNLINK', given_up, site_queued) -- An earlier release may have left its counts too high.
    end
  elseif slots > 0 then
    take_from_intake(math.min(slots, room), false, function(...) claim(pack_work(...), site, site) end)
    -- The survey misses work that was added just as other work was taken.
    for _, work in ipairs(claimed) do notice_site_of(work) end
  end
  write_all('HSET', held_by(call.job), fields)
  note_budget_claims(origins.claims)
  whole_crawl.taken = #claimed
  spend('*', whole_crawl)
  return claimed, origins
end

return demand, note_permits, changed_rules, note_room, claim_id, claim_work
