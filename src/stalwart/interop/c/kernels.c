/* An entry with `count` whole values, from `least` up. Its options start at `offset` in a
 * one-hot vector, in the scores and in the mask. */
struct choice {
    int32_t least;
    int count, offset;
};

/* How an image lies in memory. Its stacked frames count as more channels. */
struct image {
    int row_step, column_step;
    int frames, frame_step;
    int channels, channel_step;
    float divisor;
};

/* An unpadded convolution, which gives rows x columns x filters values. */
struct convolution {
    int height, width, stride;
    int rows, columns, filters;
};

/* It is volatile so that no optimiser can reason about the bits from the float. */
static uint32_t bits_of(const volatile float *x)
{
    volatile union {
        float value;
        uint32_t bits;
    } number;
    number.value = *x;
    return number.bits;
}

/* By the exponent's bits, since -ffast-math makes isfinite() always true. */
static int all_finite(const float *x, int n)
{
    for (int i = 0; i < n; i++) {
        if ((bits_of(&x[i]) & 0x7F800000u) == 0x7F800000u) {
            return 0;
        }
    }
    return 1;
}

static int is_one_of(float x, int32_t least, int count)
{
    return x >= (float)least && x <= (float)(least + count - 1) && !(floorf(x) < x);
}

static int all_options(const float *x, const struct choice *choices, int n)
{
    for (int i = 0; i < n; i++) {
        if (!is_one_of(x[i], choices[i].least, choices[i].count)) {
            return 0;
        }
    }
    return 1;
}

static int all_bytes(const float *x, int n)
{
    for (int i = 0; i < n; i++) {
        if (!is_one_of(x[i], 0, 256)) {
            return 0;
        }
    }
    return 1;
}

/* Whether each of the n choices has an option left. */
static int allows_an_action(const uint8_t *mask, const struct choice *choices, int n)
{
    for (int i = 0; i < n; i++) {
        int any = 0;
        for (int k = 0; k < choices[i].count; k++) {
            any |= mask[choices[i].offset + k];
        }
        if (!any) {
            return 0;
        }
    }
    return 1;
}

/* Returns 0 if a flag is negative, as those of a mask to add to logits are. */
static int read_flags(const float *x, int n, uint8_t *flags)
{
    for (int i = 0; i < n; i++) {
        if (x[i] < 0.0f) {
            return 0;
        }
        flags[i] = x[i] > 0.0f;
    }
    return 1;
}

static void copy(const float *x, int n, float *y)
{
    for (int i = 0; i < n; i++) {
        y[i] = x[i];
    }
}

static float clip(float x, float low, float high)
{
    return x < low ? low : (x > high ? high : x);
}

static void normalize(float *x, int n, const float *mean, const float *deviation,
                      const float *limit)
{
    for (int i = 0; i < n; i++) {
        x[i] = clip((x[i] - mean[i]) / deviation[i], -limit[i], limit[i]);
    }
}

static void one_hot(const float *x, const struct choice *choices, int n, float *y)
{
    for (int i = 0; i < n; i++) {
        const int32_t chosen = (int32_t)x[i] - choices[i].least;
        for (int k = 0; k < choices[i].count; k++) {
            y[choices[i].offset + k] = k == chosen ? 1.0f : 0.0f;
        }
    }
}

/* Four partial sums round less than one does, and do not wait for each other. */
static float dot(const float *a, const float *b, int n)
{
    float s0 = 0.0f, s1 = 0.0f, s2 = 0.0f, s3 = 0.0f;
    const int rest = n % 4;
    for (int i = 0; i < rest; i++) {
        s0 += a[i] * b[i];
    }
    for (int i = rest; i < n; i += 4) {
        s0 += a[i] * b[i];
        s1 += a[i + 1] * b[i + 1];
        s2 += a[i + 2] * b[i + 2];
        s3 += a[i + 3] * b[i + 3];
    }
    return (s0 + s1) + (s2 + s3);
}

/* `weight` has a row for each output. Returns 0 on overflow, which an activation could hide. */
static int dense(const float *x, int inputs, const float *weight, const float *bias, float *y,
                 int outputs)
{
    for (int i = 0; i < outputs; i++) {
        y[i] = dot(x, &weight[i * inputs], inputs) + bias[i];
    }
    return all_finite(y, outputs);
}

/* Copies height x width pixels, from `corner` on, with their channels last. */
static void read_window(const float *corner, const struct image *image, int height, int width,
                        float *y)
{
    for (int row = 0; row < height; row++) {
        for (int column = 0; column < width; column++) {
            const float *pixel = &corner[row * image->row_step + column * image->column_step];
            for (int f = 0; f < image->frames; f++) {
                for (int c = 0; c < image->channels; c++) {
                    *y++ = pixel[f * image->frame_step + c * image->channel_step] / image->divisor;
                }
            }
        }
    }
}

/* A dense layer over each window of an image. Returns 0 on overflow. */
static int convolve(const float *x, const struct image *image, const struct convolution *shape,
                    const float *weight, const float *bias, float *window, float *y)
{
    const int inputs = shape->height * shape->width * image->frames * image->channels;
    int ok = 1;
    for (int row = 0; row < shape->rows; row++) {
        for (int column = 0; column < shape->columns; column++) {
            const int at = (row * image->row_step + column * image->column_step) * shape->stride;
            read_window(&x[at], image, shape->height, shape->width, window);
            ok &= dense(window, inputs, weight, bias, y, shape->filters);
            y += shape->filters;
        }
    }
    return ok;
}

/* Standardises each of `rows` runs of n values. Returns 0 on overflow. */
static int layer_norm(float *x, int rows, int n, const float *scale, const float *bias)
{
    int ok = 1;
    for (int row = 0; row < rows; row++, x += n) {
        float sum = 0.0f;
        for (int i = 0; i < n; i++) {
            sum += x[i];
        }
        for (int i = 0; i < n; i++) {
            x[i] -= sum / (float)n;
        }
        const float variance = dot(x, x, n) / (float)n;
        const float deviation = sqrtf(variance + 1e-5f);
        for (int i = 0; i < n; i++) {
            x[i] = x[i] / deviation * scale[i] + bias[i];
        }
        ok &= all_finite(&variance, 1) & all_finite(x, n);
    }
    return ok;
}

/* For each of n actions, the mean of `support` under the softmax of its logits. */
static void expectation(const float *logits, const float *support, int atoms, float *y, int n)
{
    for (int i = 0; i < n; i++, logits += atoms) {
        float largest = logits[0], total = 0.0f, sum = 0.0f;
        for (int k = 1; k < atoms; k++) {
            largest = logits[k] > largest ? logits[k] : largest;
        }
        for (int k = 0; k < atoms; k++) {
            const float share = expf(logits[k] - largest);
            total += share;
            sum += share * support[k];
        }
        y[i] = sum / total;
    }
}

static float sigmoid(float x)
{
    return 0.5f + 0.5f * tanhf(0.5f * x);
}

static float softplus(float x)
{
    return (x > 0.0f ? x : 0.0f) + log1pf(expf(-fabsf(x)));
}

/* `gates` holds n each of the input, forget and output gates, and of the candidate.
 * `state` gets the hidden state, and then the cell state. */
static void lstm(const float *gates, const float *cell, int n, float *state)
{
    for (int i = 0; i < n; i++) {
        const float kept = sigmoid(gates[n + i]) * cell[i];
        state[n + i] = kept + sigmoid(gates[i]) * tanhf(gates[3 * n + i]);
        state[i] = sigmoid(gates[2 * n + i]) * tanhf(state[n + i]);
    }
}

static void apply_relu(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] = x[i] > 0.0f ? x[i] : 0.0f;
    }
}

static void apply_tanh(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] = tanhf(x[i]);
    }
}

static void apply_elu(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] = x[i] > 0.0f ? x[i] : expm1f(x[i]);
    }
}

static void apply_silu(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] *= sigmoid(x[i]);
    }
}

static void apply_gelu(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] *= 0.5f + 0.5f * erff(0.70710678f * x[i]);
    }
}

static void apply_leaky_relu(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] = x[i] > 0.0f ? x[i] : 0.01f * x[i];
    }
}

static void apply_selu(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] = 1.05070099f * (x[i] > 0.0f ? x[i] : 1.67326324f * expm1f(x[i]));
    }
}

static void apply_sigmoid(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] = sigmoid(x[i]);
    }
}

static void apply_softplus(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] = softplus(x[i]);
    }
}

static void apply_mish(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] *= tanhf(softplus(x[i]));
    }
}

/* For each of the n choices, the allowed option with the highest score. The first wins a tie. */
static void choose(const float *scores, const uint8_t *mask, const struct choice *choices, int n,
                   float *action)
{
    for (int i = 0; i < n; i++) {
        const int first = choices[i].offset;
        int best = -1;
        for (int k = first; k < first + choices[i].count; k++) {
            if ((!mask || mask[k]) && (best < 0 || scores[k] > scores[best])) {
                best = k;
            }
        }
        action[i] = (float)(choices[i].least + (best - first));
    }
}

/* Moves the history back by one action of `width` values. The oldest is dropped. */
static void age(float *history, int n, int width)
{
    for (int i = n - 1; i >= width; i--) {
        history[i] = history[i - width];
    }
}

static void clip_to_one(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] = clip(x[i], -1.0f, 1.0f);
    }
}

/* To the environment's units, within its bounds. */
static void rescale(float *x, int n, const float *centre, const float *radius, const float *low,
                    const float *high)
{
    for (int i = 0; i < n; i++) {
        x[i] = clip(centre[i] + radius[i] * x[i], low[i], high[i]);
    }
}

static void round_to_whole(float *x, int n)
{
    for (int i = 0; i < n; i++) {
        x[i] = rintf(x[i]);
    }
}
