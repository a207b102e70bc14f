#include "cli/copy/progress.h"

#include "cli/common/deadline.h"
#include "cli/common/display.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#define BAR "########################################"
#define ERASE_LINE "\r\033[K"

void progress_show(progress_t *progress, const rmc_file_transfer_t *transfer)
{
    struct winsize window;
    char figures[160];

    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0)
        return;
    if (!progress->is_shown || transfer->bytes < progress->first_bytes)
        *progress = (progress_t){now_ms(), transfer->bytes, true};

    double total = (double)MAX(transfer->total_bytes, transfer->bytes);
    double share = total > 0 ? (double)transfer->bytes / total : 0;
    double rate = (double)(transfer->bytes - progress->first_bytes) * 1000 /
                  (double)MAX(now_ms() - progress->began_ms, 1);
    int length = snprintf(figures, sizeof(figures), "%3d%% of %sB, %sB/s, %s left",
                          (int)(100 * share), amount_word(total).text, amount_word(rate).text,
                          rate > 0 ? duration_word((1 - share) * total / rate).text : "?");

    int room = (window.ws_col > 0 ? window.ws_col : 80) - 1;
    int width = MIN((int)sizeof(BAR) - 1, room - MAX(length, 44) - 3);
    fputs(ERASE_LINE, stderr);
    if (width > 0)
        fprintf(stderr, "[%-*.*s] ", width, (int)(share * width), BAR);
    /* Any other line then begins at the margin. */
    fprintf(stderr, "%.*s\r", room, figures);
    fflush(stderr);
}

void progress_clear(progress_t *progress)
{
    if (progress->is_shown) {
        fputs(ERASE_LINE, stderr);
        fflush(stderr);
    }
    progress->is_shown = false;
}
