-- Claiming work for a worker: from the lines, or for a crawl of one site, straight from the intake.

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
      redis.call('UNLINK', given_up, site_queued) -- Earlier releases leave its counts too high.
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
