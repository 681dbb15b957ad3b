-- `max_pages_per_site`. A site's work is given out only while its pages, together with its claims in
-- flight, are below the budget. So a claim that ends as no page leaves its place to another.
-- call.site_budget: the budget, or 0 for none
local site_budget = call.site_budget or 0
-- For each site, a JSON array of [job, claim]. Claims end in many ways, so these may be stale.
local budget_claims = call.prefix .. 'budget-claims'
-- How long a line waits if the claims in flight could spend the rest of its site's budget.
local BUDGET_WAIT_MS = 100
local drops_left, drop_bytes_left = 500, 2 * 1024 * 1024

local function has_budget(site) return site_budget > 0 and site ~= '' and site ~= '*' end

local function pages_left(site)
  return site_budget - (tonumber(redis.call('ZSCORE', site_pages, site)) or 0)
end

local function claims_in_flight(site)
  local live = {}
  for _, each in ipairs(cjson.decode(redis.call('HGET', budget_claims, site) or '[]')) do
    if redis.call('HEXISTS', held_by(each[1]), each[2]) == 1 then table.insert(live, each) end
  end
  return live
end

local function limit_to_budget(site, allowance)
  if not has_budget(site) then return end
  local spare = math.max(pages_left(site) - #claims_in_flight(site), 0)
  allowance.spare = math.min(allowance.spare, spare)
  if spare == 0 then allowance.until_time = now + BUDGET_WAIT_MS end
end

-- `new_claims` are this call's, as claim_work describes them.
local function note_budget_claims(new_claims)
  local by_site = {}
  for i, claim in ipairs(new_claims) do
    local site = claim[2]
    if has_budget(site) then
      by_site[site] = by_site[site] or claims_in_flight(site)
      table.insert(by_site[site], {call.job, call.sequence .. ':' .. i})
    end
  end
  for site, claims in pairs(by_site) do redis.call('HSET', budget_claims, site, cjson.encode(claims)) end
end

local function is_spent(site) return has_budget(site) and pages_left(site) <= 0 end

-- After a site's pages were counted. The lines of one that has no more to spend need not wait.
local function review_budget(site)
  if has_budget(site) and #claims_in_flight(site) == 0 then redis.call('HDEL', budget_claims, site) end
  if is_spent(site) then wake(site) end
end

-- Drop as much of a line as this call still may.
local function drop_over_budget(line)
  local count = unpark(line, drop_bytes_left > 0 and drops_left or 0, false, function(work)
    drop_bytes_left = drop_bytes_left - #work
    return drop_bytes_left <= 0
  end)
  drops_left = drops_left - count
  if count > 0 then redis.call('HINCRBY', state, 'count:dropped:max_pages_per_site', count) end
end

return site_budget, limit_to_budget, note_budget_claims, is_spent, review_budget, drop_over_budget
