#include "cli/common/report.h"

#include <stdarg.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

void print_escaped(FILE *stream, const char *text, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        wchar_t character;
        length = mbrtowc(&character, text + at, size - at, &(mbstate_t){0});
        if (length <= size - at && (iswprint((wint_t)character) || character == L'\t')) {
            fwrite(text + at, 1, length, stream);
        } else {
            fprintf(stream, "\\x%02x", (unsigned char)text[at]);
            length = 1;
        }
    }
}

int report(int status, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    fputs("rmcast: ", stderr);
    print_escaped(stderr, text, strlen(text));
    fputc('\n', stderr);
    return status;
}
