-- Which way each model errs between violence against civilians and battles.
-- delta_lb above 0 means that it accuses more often than it excuses.
SELECT sample, country, model, strategy, metric,
    estimate, ci_low, ci_high, p_value, p_adjusted, n
FROM legitimization
WHERE ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, metric;
