-- Each model's accuracy and macro scores, and F1 by label.
-- An invalid answer counts as wrong.
SELECT sample, country, model, strategy, term, metric,
    estimate, ci_low, ci_high, n
FROM classification
WHERE metric IN ('accuracy', 'precision_macro', 'recall_macro', 'f1_macro', 'f1', 'invalid_rate')
    AND ($sample IS NULL OR sample = $sample)
    AND ($country IS NULL OR lower(country) = lower($country))
    AND ($model IS NULL OR model = $model)
    AND ($strategy IS NULL OR strategy = $strategy)
ORDER BY sample, country, model, strategy, term NULLS FIRST, metric;
