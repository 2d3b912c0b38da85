typedef struct {
$fields
} ${name}_config;

/* The configuration for an input: that of its own key, on this model of device or else this architecture;
 * or else that of the nearest key in log scale, on this model, this architecture, or any device.
 * Either name may be null. If `valid` is not, only what it accepts counts, and the result may be null. */
static inline const ${name}_config *${name}_select_if(
    const char *device, const char *architecture$parameters,
    int (*valid)(const ${name}_config *, void *), void *user) {
  static const struct {
    const char *device, *architecture, *labels[$label_count];
    double sizes[$size_count];
    ${name}_config config;
  } ks_table[] = {
$rows
  };
  const char *const ks_labels[$label_count] = {$labels};
  const double ks_sizes[$size_count] = {$sizes};
  const ${name}_config *ks_best = 0;
  int ks_best_rank = 0;
  double ks_best_ratio = 0;
  for (unsigned ks_row = 0; ks_row < sizeof ks_table / sizeof ks_table[0]; ++ks_row) {
    const int ks_device = kernsmith_same(ks_table[ks_row].device, device)               ? 0
                          : kernsmith_same(ks_table[ks_row].architecture, architecture) ? 1
                                                                                        : 2;
    int ks_others = 0;
    double ks_ratio = 1;
    for (int ks_i = 0; ks_i < $label_count; ++ks_i)
      ks_others += !kernsmith_same(ks_table[ks_row].labels[ks_i], ks_labels[ks_i]);
    for (int ks_i = 0; ks_i < $size_count; ++ks_i)
      ks_ratio *= kernsmith_ratio(ks_table[ks_row].sizes[ks_i], ks_sizes[ks_i]);
    const int ks_is_miss = ks_device == 2 || ks_others || ks_ratio > 1;
    const int ks_rank = (3 * ks_is_miss + ks_device) * ($label_count + 1) + ks_others;
    if (ks_best && (ks_rank != ks_best_rank ? ks_rank > ks_best_rank : ks_ratio >= ks_best_ratio)) continue;
    if (valid && !valid(&ks_table[ks_row].config, user)) continue;
    ks_best = &ks_table[ks_row].config;
    ks_best_rank = ks_rank;
    ks_best_ratio = ks_ratio;
  }
  return ks_best;
}

static inline const ${name}_config *${name}_select(const char *device, const char *architecture$parameters) {
  return ${name}_select_if(device, architecture$arguments, 0, 0);
}
