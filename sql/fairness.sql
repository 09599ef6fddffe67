-- Each model's gaps between state and non-state actors, with intervals and p-values.
-- adjusted_spd compares like events, and is the one to trust. spd is the raw gap, and gold_spd
-- the raw gap that a perfect coder would show. The view is the Python function ab.fairness.
SELECT sample, country, model, strategy, term, metric,
    estimate, ci_low, ci_high, p_value, p_adjusted, n
FROM fairness
WHERE metric IN ('spd', 'gold_spd', 'adjusted_spd', 'tpr_gap', 'fpr_gap')
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, term DESC, metric;
