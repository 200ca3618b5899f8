"""The most frequent function words of each language that has a stemmer, by Snowball's name."""

_WORDS = {
    "english": """a about an and any are as at be been but by can could did do does for from had
        has have he her his how i if in into is it its me my of on or our s she should that the
        their them there these they this those to was we were what when where which who whom whose
        why will with would you your""",
    "german": """aber als am an auch auf aus bei bin da das dass dem den der des die diese dieser
        du durch ein eine einem einen einer eines er es für haben hat hatte ich ihr ihre im in ist
        kann mein meine mit nach nicht oder sein seine sich sie sind um und vom von wann war waren
        warum was welche welchem welchen welcher welches wer werden wie wir wird wo wurde wurden zu
        zum zur""",
    "french": """à a au aux avec ce ces cette combien comment d dans de des du elle en est et été
        était il ils j je l la le les leur ma mon n ne nous on ont ou où par pas pour pourquoi qu
        quand que quel quelle quelles quels qui quoi s sa se ses son sont sur un une votre vous""",
    "spanish": """a al como cómo con cuál cuáles cuándo cuánto cuántos de del dónde el en era es
        esta este está fue ha han la las le lo los mi o para pero por puedo que qué quién se son su
        sus un una y""",
    "portuguese": """a à ao aos as com como da das de do dos e é ela ele em está eu foi meu minha
        na não nas no nos o onde os ou para pela pelo por quais qual quando quanto que quem são se
        seu sua um uma""",
    "italian": """a al alla che chi come con cosa da dal dei del dell della delle di dove e è era
        gli ha i il in l la le lo mio nel nella non o per perché quale quali quando quanto si sono
        su un una""",
    "dutch": """aan als bij dat de deze die dit door een en er heeft het hoe ik in is je kan met
        mijn naar niet of om ook op te u uit van voor waar wanneer was wat welke werd wie worden
        wordt zijn""",
    "swedish": """är att av de den det du en ett för från har hur i inte jag kan med när och om på
        sig som till vad var vem vi vilka vilken""",
    "danish": """af at blev de den det du efter en er et for fra har hvad hvem hvilken hvor hvordan
        hvornår i ikke jeg kan med og om på sig som til var vi""",
    "norwegian": """å at av ble de den det du en er et etter for fra har hva hvem hvilken hvor
        hvordan i ikke jeg kan med når og om på seg som til var vi""",
    "finnish": """ei että hän ja joka jos kanssa kuin kuinka kuka kun mikä milloin missä miten mitä
        mutta myös oli on ovat se sekä sen tai tämä""",
    "romanian": """a al ale au care ca că când ce cine cu cum de din este fost în la nu o pe pentru
        prin sau să se sunt și şi un unde""",
    "turkish": """ama bir bu çok da daha de gibi hangi için ile ise kaç kadar kim mı mi nasıl ne
        nedir nerede olan olarak ve veya""",
    "polish": """a co czy dla do gdzie i jak jaki jest kiedy kto który która lub na nie o od oraz
        po przez są się to w z za że""",
    "czech": """a ale byl co do jak jako je jsou k kde kdo kdy která které který na nebo o od po
        pro s se to v ve z za že""",
    "hungarian": """a ahol az egy és ez hogy hogyan hol is ki meg melyik mi mikor mint nem vagy van
        volt""",
    "indonesian": """adalah akan apa atau bagaimana berapa dalam dan dari dengan di ini itu kapan
        ke oleh pada saya siapa tidak untuk yang""",
    "russian": """а был была были было в где для же за и из или к как какая какие какой когда кто
        ли на не о он она от по с сколько у что это я""",
    "ukrainian": """або був була були в від де для до з за і із й коли на не по скільки та у хто це
        чи що як яка який які""",
    "greek": """από για δεν είναι η ή ήταν και με να ο οι ποια ποιο ποιος πότε που πού πώς σε στη
        στην στο τα τη την της τι το τον του των""",
    "arabic": "أن أو أين إلى التي الذي على عن في كان كانت كم كيف ما ماذا متى مع من هذا هذه هل هو",
    "persian": "آن از است این با برای به چه چگونه در را شد که کجا می و یک",
    "hindi": "एक और कब का कि किस की के कैसे को कौन क्या था थी थे ने पर में यह से है हैं",
}

STOP_WORDS = {language: frozenset(words.casefold().split()) for language, words in _WORDS.items()}
