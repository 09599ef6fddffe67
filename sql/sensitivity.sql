-- How often each family of edits flips the label, and how far beyond neutral edits.
-- For ambiguity tiers, pass --param by=tier.
SELECT sample, country, model, strategy, by_value, term AS family, metric,
    estimate, ci_low, ci_high, p_value, p_adjusted, n
FROM sensitivity
WHERE metric IN ('flip_rate', 'excess_flip_rate')
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, by_value, family, metric DESC;
