-- Differences between models, strategies or countries: each row's own minus versus.
-- Choose one kind with --param between=model, strategy or country.
SELECT sample, country, model, strategy, term AS differs_in, versus, metric,
    estimate, ci_low, ci_high, p_value, p_adjusted, n
FROM comparison
WHERE ($between IS NULL OR term = $between)
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, term, versus, metric;
